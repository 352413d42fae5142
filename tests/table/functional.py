# fmt: off
ROWS = [
]
# fmt: on
