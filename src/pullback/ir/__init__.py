"""The intermediate form of static code: typed variables, simple operations, structured control flow."""
