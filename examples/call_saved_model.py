"""Call an exported SavedModel. This needs TensorFlow and tensorflow-text, not keras_transformer.

python examples/call_saved_model.py saved_model "A sentence." "Another one."
"""

import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # fewer start-up messages

import tensorflow as tf
import tensorflow_text  # noqa: F401  (it registers the tokenizer's operators)

folder, *sentences = sys.argv[1:]
model = tf.saved_model.load(folder)
result = model.signatures["serving_default"](text=tf.constant(sentences, tf.string))
for number, translation in enumerate(result["translation"].numpy()):
    print(translation.decode())
    if result["confidence"][number] == 0:
        print(f"The translation of sentence {number + 1} failed the check.", file=sys.stderr)
