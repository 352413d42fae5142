"""Mathematical functions over vectors of any width, in plain arithmetic with no library calls.

The functions of floats share a plan: reduce the argument to a short interval, evaluate a polynomial
from `coefficients`, and undo the reduction. Each is within 4 ulp in float32 and float64, but
for the exceptions that `gamma` states, and a lane's result depends on neither its neighbours nor
their number.
"""
