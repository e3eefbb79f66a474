# The speed benchmark, on text that is split into subwords.
# It is the Transformer-Tiny of Wu et al. (2021), with pre-norm.
# It suits 20,000 to 200,000 pairs that are already split into subwords, given a hundred epochs or so.
# `quick` reaches a good model much sooner.
num-layers: 4
transformer-model-size: 128
transformer-attention-heads: 4
transformer-feed-forward-num-hidden: 256
weight-tying: true
weight-tying-type: src_trg_softmax
dropout: 0.3
batch-size: 4096
optimizer: adam
initial-learning-rate: 0.003
learning-rate-scheduler-type: noam
learning-rate-warmup: 1000
checkpoint-interval: 1000
max-num-checkpoint-not-improved: 5
