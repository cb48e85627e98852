"""Families of messages from the engines' sources, and which of two signs wins. The causes here are model-labelled."""

import json

import pytest

from support import WINDOWS, linux

LLAMA, STRATA, FREETOKEN = "llama_model_loader: loaded\n", "strata serve: ready\n", "freetoken 0.2.1\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LLAMA + "E gguf_init_from_file_impl: duplicate tensor name 'a' for tensor 3", "damaged_model"),
        (LLAMA + "E error loading model: error loading model vocabulary: cannot find tokenizer merges", "unsupported_model"),
        (LLAMA + "E tensor 'blk.0.attn_q.weight' has incorrect shape (hint: maybe wrong base model?)", "adapter_mismatch"),
        (LLAMA + "E the target and draft vocabs are not compatible", "draft_mismatch"),
        (LLAMA + "E option 'ctx' not recognized in preset 'coder'", "bad_preset"),
        (LLAMA + "E no GGUF files found in repository a/b", "download_failed"),
        (LLAMA + "pre-allocated tensor (k) in a buffer (Vulkan0) that cannot run the operation (CPY)", "operation_unsupported"),
        (LLAMA + "W srv got exception: JSON schema conversion failed: Unrecognized schema", "schema_unsupported"),
        (LLAMA + "W srv got exception: Failed to parse input at pos 12: <tool_call>", "answer_unparsable"),
        (LLAMA + "W srv got exception: 'messages' is required", "request_refused"),
        (LLAMA + "This server does not support metrics endpoint. Start it with `--metrics`", "route_disabled"),
        (LLAMA + "E state_read_data: mismatched key type (1 != 8, layer 0)", "saved_slot_unusable"),
        (LLAMA + "error: invalid argument: Files\\m.gguf", "flag_without_value"),
        ("run.sh: line 3: --ctx-size: command not found", "broken_script"),
        (FREETOKEN + "ValueError: --num-tokens and --num-pages are mutually exclusive", "bad_flag"),
        (FREETOKEN + "ValueError: expert banks were packed for a / b; reconvert or select that kernel", "conversion_outdated"),
        (FREETOKEN + "RuntimeError: No attention backend can serve attention types x on this machine.", "kernel_unavailable"),
        (FREETOKEN + "ModuleNotFoundError: No module named 'triton'", "python_package_missing"),
        (STRATA + "strata generate: expert cache: no room", "vram_exhausted"),
        (STRATA + "[strata] starting it again without a drafter", "start_fell_back"),
        (FREETOKEN + "Backend supervisor: ValueError: PLE table has no weight_scale", "checkpoint_unsupported"),
        ("No compatible code objects found for: gfx1152\nzsh: segmentation fault  llama-server", "rocm_target_missing"),
        (LLAMA + "E get_repo_commit: error: GET failed (404): not here", "download_failed"),
        (LLAMA + "E cudaMalloc failed: out of memory\nW retrying without pipeline parallelism", "pipeline_fallback"),
        (LLAMA + "W retrying without pipeline parallelism\nE cudaMalloc failed: out of memory", "vram_exhausted"),
        ("expert cache: no room\n[strata] starting it again with the MTP\n[strata] engine started: -", "start_fell_back"),
        (LLAMA + "src/models/qwen35-mtp.cpp:8: GGML_ASSERT(hparams.nextn_predict_layers > 0) failed\nAborted (core dumped)", "no_mtp_head"),
        (LLAMA + 'src/models/glm4-moe.cpp:90: GGML_ASSERT(layer.nextn.enorm && "MTP block missing nextn.enorm") failed', "no_mtp_head"),
        ("""error while handling argument "--flash-attn": error: unknown value for --flash-attn: '--jinja'""", "flag_without_value"),
        ('error while handling argument "-ctk": Unsupported cache type: -ctv', "flag_without_value"),
        ('error while handling argument "-fa": expected value for argument', "flag_without_value"),
        ("""error while handling argument "-fa": error: unknown value for --flash-attn: 'yes'""", "bad_flag"),
        ("Backend supervisor: KeyError: 'language_model.layers.3.mlp.gate_proj.weight'", "checkpoint_unsupported"),
        ("Backend supervisor: KeyError: 'weight_scale_inv'", "checkpoint_unsupported"),
        ("Backend supervisor: KeyError: 'role'", "engine_bug"),
        (STRATA + "[drm:amdgpu_cs_ioctl [amdgpu]] *ERROR* Not enough memory for command submission!", "vram_exhausted"),
        ("WARNING: the expert arena needs 46.84 GiB of RAM but 39.04 GiB is available (7.80 GiB short)", "host_ram_exhausted"),
        ("the expert arena needs 46 GiB of RAM and 9 GiB is available; waiting\n50 GiB of RAM is available now", "unknown"),
        ("the expert arena needs 18.32 GiB of RAM but this process's memory limit (cgroup) is 12.00 GiB", "cgroup_limit"),
        ("common_download_file_single_online: HEAD failed, status: -1\nllama_model_loader: loaded meta data with 3", "unknown"),
        # A specific sign outranks a wrapper, stock advice, and the same words in another context.
        (FREETOKEN + "WeightLoadError: OSError: [Errno 28] No space left on device", "disk_full"),
        (FREETOKEN + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1 GiB\nexited during load", "vram_exhausted"),
        (LLAMA + "cudaMalloc failed: out of memory\nE srv load_model: failed to load draft model", "vram_exhausted"),
        (LLAMA + "CUDA error: an illegal instruction was encountered\nAborted (core dumped)", "gpu_fault"),
        (LLAMA + "Illegal instruction (core dumped)", "wrong_architecture"),
        (LLAMA + "ggml_cuda_compute_forward: MUL_MAT failed\nCUDA error: invalid argument", "gpu_fault"),
        ("HTTP Request: POST http://127.0.0.1:8080/v1/chat/completions 401 Unauthorized", "wrong_api_key"),
        ("401 Client Error: Unauthorized for url: https://example.org/a/b/resolve/main/m.gguf", "download_failed"),
        (LLAMA + "unauthorized: Invalid API Key\nGGML_ASSERT(n > 0) failed", "engine_bug"),
        (LLAMA + "terminate called after throwing\n  what():  Invalid diff: now finding less tool calls!", "answer_unparsable"),
    ],
)  # fmt: skip
def test_the_likeliest_cause(cli, text, cause):
    assert cli("explain", "--text", text, machine=linux(64, 24)).causes[0] == cause


def test_an_abort_may_call_for_a_rollback_and_each_engine_gets_its_own_flags(cli):
    crashed = cli("explain", "--text", STRATA + "the engine stopped unexpectedly (exit code -6)", machine=linux())
    assert crashed.causes[0] == "engine_bug" and "rollback" in crashed.said and "--update" in crashed.said
    for start, flag in ((LLAMA, "--ubatch-size"), (STRATA, "--prefill"), (FREETOKEN, "--max-prefill-length")):
        said = cli("explain", "--text", start + "the launch timed out", machine=linux()).said
        assert flag in said and said.count("--") <= 2


def test_an_unknown_cause_quotes_the_last_specific_line(cli):
    text = STRATA + "strata serve: the flux capacitor failed\nRuntimeError: the engine exited before it was ready"
    first = cli("explain", "--text", text, machine=linux())["findings"][0]
    assert first["cause"] == "unknown" and "flux capacitor" in first["message"]


@pytest.mark.parametrize(("file", "count"), [("user-files-2.json", 9), ("user-files-3.json", 4)])
def test_later_sets_of_logs_from_the_field(cli, corpus, file, count):
    machines = {"windows": WINDOWS, "linux": linux(64, 24), "no-nvidia": linux(64, driver=None)}
    machines["macos"] = {"os": "macos", "ram_gib": 32}
    cases = [case for case in json.loads((corpus / file).read_bytes()) if case["kind"] == "log"]
    for case in cases:
        first = cli("explain", "--text", case["input"], machine=machines[case["machine"]])["findings"][0]
        ours = f"{first['cause']} {first['message'].partition('Evidence:')[0]} {first['remedy']}".lower()
        assert first["cause"] != "unknown" and any(word in ours for word in case["keywords"]), case["id"]
    assert len(cases) == count
