"""The embedding reads WordLlama's files by itself, and must get what the model's own libraries get."""

import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from headway_detectors.features.embedding import embed

locate = distribution("wordllama").locate_file
TOKENIZER = Tokenizer.from_file(
    str(locate("wordllama/tokenizers/l2_supercat_tokenizer_config.json"))
).compile()
VECTORS = load_file(str(locate("wordllama/weights/l2_supercat_256.safetensors")))["embedding.weight"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text() | st.text("aeinorst ", max_size=200))
@example("Where   is the Zürich parcel? 在哪里 😀\n\tgrep -rn 'retry_after' src/")
def test_it_agrees_with_the_models_own_libraries(text):
    tokens = TOKENIZER.encode(text.lower(), add_special_tokens=False).ids
    assert embed(text) == np.packbits(VECTORS[tokens].sum(axis=0, dtype=np.float64) > 0).tobytes()


def test_a_server_that_embeds_loads_none_of_those_libraries():
    program = (
        "import sys, headway_proxy.serving.server, headway_detectors;"
        "headway_detectors.load_embedder()('a question');"
        "print({'numpy', 'tokenizers', 'safetensors', 'wordllama'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
