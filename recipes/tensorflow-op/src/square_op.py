"""`square` squares each element of a tensor."""

from pathlib import Path

import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]

square = tf.load_op_library(str(Path(__file__).with_name("square.so"))).square_each
