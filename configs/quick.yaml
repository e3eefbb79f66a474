# 10,000 to 200,000 short sentences, in minutes.
# With more data, raise max-updates to about eight epochs. With less, lower it and raise the dropout.
# `small` takes four times as long, for a better model.

# One matrix serves the output layer and both embeddings. Sampling makes its 8,000 rows as cheap to train as 1,600.
# Sampling costs some quality, but the larger vocabulary that it pays for gains more. With the full softmax, 4,000
# subwords do best in the same time.
subwords: bpe:8000
weight-tying: true
weight-tying-type: src_trg_softmax
softmax-samples: 768

# In the same time, a deeper encoder with one decoder layer, a wider feed-forward layer, SwiGLU and post-norm
# do no better.
num-layers: "3:2"
transformer-model-size: 128
transformer-attention-heads: 4
transformer-feed-forward-num-hidden: 256
# A small model learns much faster with rotary positions than with sinusoids, and gains nothing from having both.
transformer-positional-embedding-type: rotary
weight-init: small
dropout: 0.1
# Word dropout narrows the gap between training and validation perplexity in a run of many epochs.
word-dropout: 0.08

# The native operators never pad, so lengths may mix freely. Half the batch size does no better in the same time.
batch-size: 2048
no-bucketing: true

# Three Newton-Schulz iterations in place of five: at this batch size they are a large part of an update.
optimizer: muon
muon-steps: 3
adam-beta2: 0.98
weight-decay: 0.1
# Twice this rate does as well. A momentum above or below the default 0.9, or a lower rate for the embeddings,
# does worse.
initial-learning-rate: 0.01
learning-rate-warmup: 60
learning-rate-scheduler-type: linear-decay
learning-rate-decay-fraction: 0.9
max-updates: 2500

checkpoint-interval: 500
decode-and-evaluate: 0
# With 1, this model's output is a few percent too short.
decode-length-penalty-alpha: 1.3
