# Any data: it chooses the whole recipe. Start here.
# Its values are chosen at the start of a run, by the rules in config/auto.py. With --params, it is `adapt`.

# The end of the run sets the search and picks the weights by the task's own score.
choose-length-penalty: true
choose-beam-size: true
choose-weights: true
held-out-training: 0.1
