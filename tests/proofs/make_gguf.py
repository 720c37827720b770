"""make_gguf.py MODEL FILE: converts a SmolLM, since conda-forge's llama.cpp has no converter."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import deserialize

SETTINGS = ["config.json", "tokenizer.json", "tokenizer_config.json"]
# By architecture: how text is split before it is tokenised, and how weights are stored.
KINDS = {
    "llama": ("smollm", gguf.GGMLQuantizationType.F16),
    "smollm3": ("llama-bpe", gguf.GGMLQuantizationType.Q8_0),
}


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config, tokenizer, template):
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    types = {
        token["content"]: gguf.TokenType.CONTROL
        if token["special"]
        else gguf.TokenType.USER_DEFINED
        for token in added
    }
    merges = tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(KINDS[config["model_type"]][0])
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in deserialize(weights):
        # A bfloat16 is the upper half of a float32.
        widened = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        values = widened.view(np.float32).reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp interleaves the two rotary halves of each head.
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = KINDS[config["model_type"]][1] if values.ndim > 1 else gguf.GGMLQuantizationType.F32
        stored = gguf.quants.quantize(values, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)


def main(model, output):
    source = Path(
        snapshot_download(model, allow_patterns=[*SETTINGS, "*.jinja", "model*.safetensors"])
    )
    config, tokenizer, chat = (json.loads((source / name).read_bytes()) for name in SETTINGS)
    template = chat.get("chat_template") or (source / "chat_template.jinja").read_text()
    writer = gguf.GGUFWriter(output, config["model_type"])
    add_shape(writer, config)
    add_tokenizer(writer, config, tokenizer, template)
    for shard in sorted(source.glob("*.safetensors")):
        add_weights(writer, config, shard.read_bytes())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
