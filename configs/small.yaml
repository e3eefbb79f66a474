# 20,000 to 300,000 short sentences, in half an hour.
# Its dropouts are meant for about 40 epochs. If the run covers fewer than 15, add --dropout 0.1 --word-dropout 0.

# quick.yaml gives the reasons for the values that the two presets share.

# One matrix serves the output layer and both embeddings, and an update samples from its rows.
subwords: bpe:8000
weight-tying: true
weight-tying-type: src_trg_softmax
softmax-samples: 768

num-layers: "4:3"
transformer-model-size: 128
transformer-attention-heads: 4
transformer-feed-forward-num-hidden: 256
transformer-positional-embedding-type: rotary
weight-init: small
dropout: 0.25
# Over many epochs, word dropout lowers the validation perplexity more than further dropout does.
word-dropout: 0.08

# The native operators never pad, so lengths may mix freely.
batch-size: 4096
no-bucketing: true

optimizer: muon
muon-steps: 4
adam-beta2: 0.98
weight-decay: 0.1
initial-learning-rate: 0.01
learning-rate-warmup: 100
learning-rate-scheduler-type: linear-decay
learning-rate-decay-fraction: 0.8
max-updates: 4500

checkpoint-interval: 900
decode-and-evaluate: 0
decode-length-penalty-alpha: 1.3
