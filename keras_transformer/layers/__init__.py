"""The Transformer's layers, written in `keras.ops`. Import them from `keras_transformer`."""
