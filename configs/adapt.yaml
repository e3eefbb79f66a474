# Fine-tuning --params on hundreds to tens of thousands of pairs.
# Add --replay with general text, so that the model does not forget the old domain.
# The learning rate and the number of updates depend on the parent and the data. config/adapt.py has their rules.

# A new domain brings characters that a small parent has never seen.
extend-vocab: true

# Small batches give a small corpus more updates for the same work.
batch-size: 1024
no-bucketing: true

optimizer: adamw
adam-beta2: 0.98
gradient-clipping-type: norm
learning-rate-scheduler-type: linear-decay

# With a full softmax, Adam pushes down every token that the new corpus lacks at each update, and the model forgets them.
softmax-samples: 768
word-dropout: 0.08

decode-and-evaluate: 0
# A large model's checkpoints fill a disk quickly.
keep-last-params: 1

# The end of the run sets the search and picks the weights by the task's own score.
choose-length-penalty: true
choose-beam-size: true
choose-weights: true
held-out-training: 0.1
