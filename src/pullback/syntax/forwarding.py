"""Source for a function that has none, if its bytecode only hands values on, as wrappers made by `exec` do.

A `lambda` made by `eval` may do arithmetic too. It never had a file, so there is no changed one to report.

The text is guessed from the instructions, and used only if it compiles to the same instructions.
"""

from __future__ import annotations

import dis
import inspect
from types import CodeType, FunctionType

from pullback.syntax import source
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.loading import load_module, rebuild

_SILENT = ("RESUME", "NOP", "PRECALL", "COPY_FREE_VARS", "PUSH_NULL", "EXTENDED_ARG", "NOT_TAKEN")
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_recovered: CodeMap[CodeType | bool] = CodeMap()


class _Literal(str):
    """The text of a constant, with its value."""

    value: object


class _Items(list[str]):
    """A display that later instructions may extend."""

    brackets = "[]"

    def __str__(self) -> str:
        return self.brackets[0] + "".join(f"{item}, " for item in self) + self.brackets[1]


def _display(brackets: str, items: list[str]) -> _Items:
    made = _Items(items)
    made.brackets = brackets
    return made


def _literal(value: object) -> _Literal:
    made = _Literal(repr(value))
    made.value = value
    return made


class _Reader:
    def __init__(self, may_compute: bool) -> None:
        self.may_compute = may_compute
        self.stack: list[str | _Items] = []
        self.lines: list[str] = []
        self.keywords: tuple[str, ...] = ()

    def take(self, count: int) -> list[str]:
        return [str(self.stack.pop()) for _ in range(count)][::-1]

    def names(self) -> tuple[str, ...]:
        top = self.stack.pop()
        if not isinstance(top, _Literal) or not isinstance(top.value, tuple):
            raise LookupError
        return top.value

    def display(self) -> _Items:
        if not isinstance(top := self.stack[-1], _Items):
            raise LookupError
        return top

    def step(self, name: str, number: int, value: object) -> None:
        """Raises LookupError for an instruction that does more than hand values on."""
        push = self.stack.append
        if name in _VARIABLES:
            push(str(value))
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            push(_literal(value))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            push(f"{self.stack.pop()}.{value}")
        elif name in ("STORE_FAST", "POP_TOP", "RETURN_VALUE"):
            start = {"POP_TOP": "", "RETURN_VALUE": "return "}.get(name, f"{value} = ")
            self.lines.append(f"{start}{self.stack.pop()}")
        elif name == "STORE_ATTR":
            self.lines.append(f"{self.stack.pop()}.{value} = {self.stack.pop()}")
        elif name == "RETURN_CONST":
            self.lines.append(f"return {value!r}")
        elif name in ("BUILD_TUPLE", "BUILD_LIST"):
            push(_display("()" if name == "BUILD_TUPLE" else "[]", self.take(number)))
        elif name == "BUILD_MAP":
            items = self.take(2 * number)
            push(_display("{}", [f"{key}: {item}" for key, item in zip(items[::2], items[1::2], strict=True)]))
        elif name == "BUILD_CONST_KEY_MAP":
            push(
                _display("{}", [f"{key!r}: {item}" for key, item in zip(self.names(), self.take(number), strict=True)])
            )
        elif name in ("LIST_APPEND", "LIST_EXTEND", "DICT_MERGE", "MAP_ADD"):
            prefix = {"LIST_EXTEND": "*", "DICT_MERGE": "**"}.get(name, "")
            item = prefix + ": ".join(self.take(2 if name == "MAP_ADD" else 1))
            self.display().append(item)
        elif name == "LIST_TO_TUPLE" or (name == "CALL_INTRINSIC_1" and number == 6):
            self.display().brackets = "()"
        elif self.may_compute and name in ("BINARY_OP", "BINARY_SUBSCR"):
            left, right = self.take(2)
            push(f"({left})[{right}]" if value in (None, "[]") else f"(({left}) {value} ({right}))")
        elif self.may_compute and name == "UNARY_NEGATIVE":
            push(f"(-({self.stack.pop()}))")
        else:
            self.call(name, number, value)

    def call(self, name: str, number: int, value: object) -> None:
        if name == "KW_NAMES" and isinstance(value, tuple):
            self.keywords = value
            return
        if name in ("CALL", "CALL_KW"):
            keywords, self.keywords = self.names() if name == "CALL_KW" else self.keywords, ()
            prefixes = [""] * (number - len(keywords)) + [f"{keyword}=" for keyword in keywords]
            parts = [prefix + item for prefix, item in zip(prefixes, self.take(number), strict=True)]
        elif name == "CALL_FUNCTION_EX":
            top = self.stack[-1]
            named = list(self.stack.pop()) if isinstance(top, _Items) and top.brackets == "{}" else []
            given = self.stack.pop()
            if isinstance(given, _Literal) and isinstance(given.value, tuple):
                given = _display("()", list(map(repr, given.value)))
            parts = list(given) if isinstance(given, _Items) else [f"*{given}"]
            parts += [each if each.startswith("**") else each[1:].replace("': ", "=", 1) for each in named]
        else:
            raise LookupError
        self.stack.append(f"{self.stack.pop()}({', '.join(parts)})")


def _steps(code: CodeType) -> list[tuple[str, int, object]]:
    """Without what depends on the layout of the text."""
    found: list[tuple[str, int, object]] = []
    for each in dis.get_instructions(code):
        value = code.co_consts[each.arg or 0] if each.opname == "KW_NAMES" else each.argval
        value = each.argrepr if each.opname == "BINARY_OP" else value
        if each.opname.count("_FAST") == 2:
            names = ["STORE_FAST" if "STORE" in part else "LOAD_FAST" for part in each.opname.split("_FAST")[:2]]
            found += [(name, 0, part) for name, part in zip(names, value, strict=True)]
        elif each.opname not in _SILENT:
            name = "LOAD_FAST" if each.opname.startswith("LOAD_FAST") else each.opname.replace("_METHOD", "_ATTR")
            found.append((name, 0 if name.startswith(("LOAD", "STORE", "KW", "RETURN")) else each.arg or 0, value))
    return found


def _parameters(code: CodeType) -> str:
    names, count = list(code.co_varnames), code.co_argcount + code.co_kwonlyargcount
    positional, named, starred = names[: code.co_argcount], names[code.co_argcount : count], iter(names[count:])
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    star = [f"*{next(starred)}"] if code.co_flags & inspect.CO_VARARGS else ["*"] * bool(named)
    return ", ".join(
        [*positional, *star, *named, *([f"**{next(starred)}"] if code.co_flags & inspect.CO_VARKEYWORDS else [])]
    )


def _recover(code: CodeType) -> CodeType | bool:
    reader = _Reader((code.co_filename, code.co_name) == ("<string>", "<lambda>"))
    try:
        for step in _steps(code):
            reader.step(*step)
        body = "".join(f"        {line}\n" for line in reader.lines)
        text = f"def scope({', '.join(code.co_freevars)}):\n    def wrapper({_parameters(code)}):\n{body}"
        scope = load_module(code.co_name, text, {})["scope"]
        made = list(nested_codes(scope.__code__))[1]
        # The text lasts only as long as its namespace.
        source.definition(made, scope.__globals__)
    except (LookupError, SyntaxError, ValueError):
        return False
    return made if ascii(_steps(made)) == ascii(_steps(code)) and not code.co_exceptiontable else False


def with_recovered_source(function: FunctionType) -> FunctionType | None:
    """An equal function that has source."""
    code = function.__code__
    if (found := _recovered.get(code)) is None:
        found = _recovered[code] = _recover(code)
    return rebuild(function, found) if isinstance(found, CodeType) else None
