# An attentional LSTM, for 10,000 to 100,000 sentences.
# For more data, raise the widths and max-updates together; for less, lower max-updates and raise the dropouts.
encoder: rnn
decoder: rnn
num-layers: 1
rnn-num-hidden: 128
rnn-attention-type: bilinear
rnn-forget-bias: 1

# One small subword vocabulary serves both sides and the output layer, which is the costliest part.
subwords: bpe:4000
num-embed: 128
weight-tying: true
weight-tying-type: src_trg_softmax
weight-init: small

embed-dropout: 0.1
rnn-decoder-hidden-dropout: 0.15

# Buckets stay on: the decoder takes one step per token of a batch's longest target.
batch-size: 2048
optimizer: muon
initial-learning-rate: 0.008
# Unless the bias learns the word frequencies first, the hidden layer saturates to do so, and training stalls.
parameter-groups: ["output.bias:rate=20"]
adam-beta2: 0.98
weight-decay: 0.05
learning-rate-scheduler-type: linear-decay
learning-rate-warmup: 60
max-updates: 1500
checkpoint-interval: 500
decode-and-evaluate: 0
