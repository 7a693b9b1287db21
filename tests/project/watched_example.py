"""usage: watched_example.py LOG HOLD EXAMPLE [ARGUMENT]...

Runs an example as it is, and appends to LOG what it does: "ran HASH" whenever a model is given
tokens, and "stored CHUNK" when a put has returned. It never puts the chunk HOLD, but waits there
to be killed, so that it cannot finish first. Models whose names begin with "toy" need no torch.
"""

import importlib
import os
import signal
import sys
import zlib

import numpy as np

import h5writerd

TOY_VOCABULARY = 256


def toy_logits(name, tokens):
    rng = np.random.default_rng([zlib.crc32(name.encode()), *tokens])
    return rng.normal(size=(len(tokens), TOY_VOCABULARY)).astype("f4")


def toy_tokenizer(text, **_):
    return {"input_ids": list(text.encode())}


toy_tokenizer.bos_token_id = None


def tokens_hash(tokens):
    return zlib.crc32(np.array(tokens, "i8").tobytes())


def main(log_path, hold, example, *arguments):
    import dump_logits

    log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    class Model(dump_logits.Model):
        def __init__(self, name, device=None):
            if name.startswith("toy"):
                self.name, self.tokenizer = name, toy_tokenizer
                self.vocabulary, self.longest = TOY_VOCABULARY, sys.maxsize
            else:
                super().__init__(name, device)

        def logits(self, tokens):
            os.write(log, f"ran {tokens_hash(tokens)}\n".encode())
            is_toy = self.name.startswith("toy")
            return toy_logits(self.name, tokens) if is_toy else super().logits(tokens)

    def put(store, i, /, *arrays, real=h5writerd.Store.put, **named):
        while i == int(hold):
            signal.pause()
        real(store, i, *arrays, **named)
        os.write(log, f"stored {i}\n".encode())

    dump_logits.Model, h5writerd.Store.put = Model, put
    dump_logits.run(lambda: importlib.import_module(example).main(list(arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
