"""Loans and returns with numpy-financial, and a validated model with pydantic and attrs."""

import attrs
import numpy as np
import numpy_financial as npf
import pydantic
from kit import case


@case(0.06, 2.0)
def mortgage(rate, principal):
    interest = npf.ipmt(rate / 12, np.arange(1, 61), 60, principal).sum()
    return npf.pmt(rate / 12, 60, principal) + interest + npf.fv(rate / 12, 60, -0.1, -1.0)


@case(np.array([-100.0, 39.0, 59.0, 55.0, 20.0]))
def internal_return(flows):
    return npf.irr(flows) + npf.npv(0.08, flows) / 100 + npf.mirr(flows, 0.1, 0.12)


class Bond(pydantic.BaseModel):
    coupon: float = pydantic.Field(gt=0)
    rate: float
    years: int = 10

    def price(self):
        return sum(self.coupon / (1 + self.rate) ** k for k in range(1, self.years + 1))


@case(4.0, 0.05)
def validated_bond(coupon, rate):
    return Bond(coupon=coupon, rate=rate).price()


@attrs.frozen
class Annuity:
    payment: float = attrs.field(converter=float, validator=attrs.validators.gt(0))
    rate: float = 0.03


@case(4.0, 0.05)
def evolved_annuity(payment, rate):
    annuity = attrs.evolve(Annuity(payment), rate=rate)
    return annuity.payment * (1 - (1 + annuity.rate) ** -10) / annuity.rate
