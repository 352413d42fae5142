"""`scan`, `while_loop` and `cond`: plain Python, which a recording rolls into one row if it can."""
