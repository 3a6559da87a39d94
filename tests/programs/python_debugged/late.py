"""No import statement names it."""

# no code here
FACTOR = 2  # first statement


def twice(number):
    return FACTOR * number  # in twice
