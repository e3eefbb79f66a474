# Any data: it chooses the whole recipe. Start here.
# Its values are chosen at the start of a run, by the rules in config/auto.py. With --params, it is `adapt`.
{}
