# A convolutional model, for 10,000 to 100,000 sentences.
# For more data, raise the widths and max-updates together; for less, lower max-updates and raise the dropouts.
encoder: cnn
decoder: cnn
num-layers: "3:3"
cnn-num-hidden: 128
cnn-kernel-width: 3

# One small subword vocabulary serves both sides and the output layer, which is the costliest part.
subwords: bpe:4000
num-embed: 128
weight-tying: true
weight-tying-type: src_trg_softmax
weight-init: small

embed-dropout: 0.15
cnn-hidden-dropout: 0.15

# Nothing is padded, so batches may mix all lengths.
batch-size: 2048
no-bucketing: true
# The layers are not normalised, so the rate is lower than a Transformer's.
optimizer: muon
initial-learning-rate: 0.005
adam-beta2: 0.98
weight-decay: 0.05
learning-rate-scheduler-type: linear-decay
learning-rate-warmup: 60
max-updates: 1800
checkpoint-interval: 600
decode-and-evaluate: 0
