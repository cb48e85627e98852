"""The same words on different machines. The expected causes here are model-labelled; the corpus has its own."""

import io
import json
import re
from pathlib import Path

import pytest

from pinwright.explain import rules, scan
from pinwright.tables import shipped
from support import WINDOWS, WSL, linux

BARE_WSL = WSL | {"pin_ceiling_gib": {}}
FREETOKEN = "RuntimeError: cudaHostRegister failed for 0.9 GiB"


@pytest.mark.parametrize(
    ("text", "machine", "cause"),
    [
        ("CUDA error: out of memory", WINDOWS, "windows_pin_budget"),
        ("CUDA error: out of memory", linux(64, 24), "vram_exhausted"),
        ("cudaHostAlloc failed: out of memory", BARE_WSL, "wsl_small_pin_cap"),
        (FREETOKEN, BARE_WSL, "windows_pin_budget"),
        (FREETOKEN, WSL | {"pin_ceiling_gib": {"register": 1}}, "wsl_small_pin_cap"),
        (FREETOKEN, linux(64, cgroup_limit_gib=8), "cgroup_limit"),
        (FREETOKEN, linux(64), "host_ram_exhausted"),
        ("cudaHostRegister of 520 GiB failed: out of memory", linux(2000), "per_call_limit_512g"),
        ("cudaHostRegister failed: invalid argument", linux(kernel="6.11.3"), "kernel_2g_pin_bug"),
        ("cudaHostRegister failed for 0.0 GiB: invalid argument", linux(kernel="6.8"), "invalid_pin_range"),
        (
            "KV streaming: cannot pin 1.03 GiB of RAM for a layer's KV copy (0.00 GiB pinned so far)",
            BARE_WSL,
            "wsl_small_pin_cap",
        ),
        (
            "KV streaming: cannot pin 1.03 GiB of RAM for a layer's KV copy (90.00 GiB pinned so far)",
            BARE_WSL,
            "windows_pin_budget",
        ),
        (
            "strata: 45 slices pinned (43 GiB)\nExpertCache: cudaMalloc(5) failed: out of memory",
            WINDOWS,
            "pins_and_vram_compete",
        ),
        ("cudaMalloc failed: out of memory", WINDOWS | {"page_file_gib": 2}, "windows_commit_pressure"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", BARE_WSL, "vram_exhausted"),
        ("Out of memory: Killed process 7", linux(31, wsl=2, host_ram_gib=64), "wsl_guest_too_small"),
        ("Out of memory: Killed process 7 (llama-server)", linux(), "host_ram_exhausted"),
        ("Memory cgroup out of memory: Killed process 7", linux(), "cgroup_limit"),
        ("OSError: [WinError 1455]", WINDOWS, "windows_commit_pressure"),
        ("pin_memory of 305 GiB\nKilled", linux(494), "allocator_rounding"),
        ("an illegal memory access was encountered", linux(), "gpu_fault"),
        (
            "warning: failed to mlock 5-byte buffer: Cannot allocate memory\nTry increasing RLIMIT_MEMLOCK",
            linux(),
            "mlock_refused",
        ),
        ("Failed to initialize NVML: Driver/library version mismatch", linux(), "driver_mismatch"),
        ("CUDA driver is a stub library", BARE_WSL, "wrong_libcuda"),
        ("\x1b[31mRuntimeError: ninja exited with status 127\x1b[0m", linux(), "toolchain_missing"),
        ("error: invalid argument: --draft", linux(), "bad_flag"),
        ("strata: MAP_HUGETLB unavailable", linux(), "harmless"),
        ("all is well", linux(), "unknown"),
        ("session state allocation failed\n[strata] today engine started: --kv int8", linux(), "unknown"),
        ('"OOMKilled": false', linux(), "unknown"),
        ("Main process exited, code=killed, status=9/KILL", linux(), "killed"),
        ("code=killed, status=9/KILL\nFailed with result 'oom-kill'.", linux(), "host_ram_exhausted"),
        ("fatal: Out of memory, malloc failed", linux(), "host_ram_exhausted"),
        ("cudaHostRegister returned error 712", linux(), "invalid_pin_range"),
        (
            "ggml_cuda_host_malloc: failed to allocate 9.0 MiB of pinned memory: out of memory",
            linux(),
            "silent_pin_fallback",
        ),
        (
            "expert banks need 17.0 GiB of pinned host RAM but the pin budget is 12.4 GiB",
            BARE_WSL,
            "pin_budget_exceeded",
        ),
        ("expert banks need 126.0 GiB of pinned host RAM but the pin budget is 62 GiB", BARE_WSL, "windows_pin_budget"),
    ],
)
def test_likeliest_cause(cli, text, machine, cause):
    assert cli("explain", "--text", text, machine=machine).causes[0] == cause


def test_alarming_but_harmless(cli):
    result = cli(
        "explain",
        "--text",
        "cudaHostRegister of the whole arena FAILED (out of memory); 45 slices pinned (43 GiB)",
        machine=WINDOWS,
    )
    assert result.causes == ["partly_pinned"] and "harmless" in result.said


def test_the_desktop_app_gets_no_flags(cli):
    said = cli("explain", "--text", FREETOKEN, machine=WINDOWS | {"ram_gib": 32}).said
    assert all(words in said for words in ("16.00 GiB", "gpt-oss-20b", "llama.cpp"))
    assert not [words for words in ("--moe", "FREETOKEN_", "0.1.3", "ulimit", "Qwen3.6") if words in said]


def test_field_cases(cli, corpus):
    cases = [
        case
        for case in json.loads((corpus / "field-cases.json").read_text())
        if case["error_text"] and case["cause_basis"] != "disputed"
    ]
    for case in cases:
        facts = case["machine"]
        machine = {
            "os": facts["os"].replace("wsl2", "linux"),
            "wsl": 2 if facts["os"] == "wsl2" else None,
            "ram_gib": facts["ram_gib"] or 64,
            "container": facts["container"],
            "driver": facts["driver"],
        }
        assert case["cause"] in cli("explain", "--text", case["error_text"], machine=machine).causes[:3], case["id"]
    assert len(cases) == 8


def test_real_logs(cli, corpus):
    alarms = {"experts-pin-refused": ["silent_pin_fallback"], "no-usable-gpu": ["no_usable_gpu"]}
    for log in (corpus / "llama-cpp-logs").glob("*.log"):
        findings = cli("explain", log, machine=linux(128, 140))["findings"]
        assert [finding["cause"] for finding in findings if finding["severity"] != "info"] == alarms.get(log.stem, [])


def test_a_line_across_blocks_utf16_and_secrets(cli):
    padded = b"x\n" * (scan.BLOCK // 2 - 4) + FREETOKEN.encode() + b"\n" + b"y" * 3 * scan.BLOCK
    assert scan.scan(scan.blocks(io.BytesIO(padded))).lines["pin_refused"] == FREETOKEN
    Path("log").write_bytes("run --api-key hunter2222: CUDA error: out of memory\r\n".encode("utf-16"))
    result = cli("explain", "log", machine=linux())
    assert result.causes[0] == "vram_exhausted" and "hunter" not in result.out


def test_every_signal_has_a_use_and_every_use_a_signal():
    signals = {sign.signal for table in rules.every() for sign in table.signs}
    causes = rules.causes()
    wanted = {signal for cause in causes.values() for signal in cause.on}
    wanted |= {sign.signal for table in rules.every() for sign in table.signs if sign.clears}
    conditions = [[*cause.when, *cause.boost, *cause.remedy] for cause in causes.values()]
    conditions += [list(remedies) for table in rules.every() for remedies in table.remedies.values()]
    conditions += rules.of(None).facts.values()
    assert wanted <= signals and signals - wanted - set(re.findall(r"\w+", str(conditions))) == {"fatal", "ended"}
    assert {name for table in rules.every() for name in table.remedies} <= set(causes)
    assert all(text == text.lower() for table in rules.every() for sign in table.signs for text in sign.text)


def test_a_remedy_names_only_flags_of_its_own_engine():
    flags = {folder: set(shipped.load(folder).forms) for folder in shipped.folders()}
    for folder in (None, *flags):
        table = rules.of(folder)
        named = set(
            re.findall(r"--[a-z][\w-]+", str([table.remedies, [each.remedy for each in table.causes.values()]]))
        )
        others = set().union(*flags.values()) - flags.get(folder, set())
        assert named & others <= {"--model", "--device", "--gpus"}, folder  # Pinwright's and Docker's own


ROUTINE = (
    "llama_context: n_ctx_seq (4096) < n_ctx_train (32768) -- the full capacity of the model will not be utilized\n"
)
AMD = linux(64, gpus=[{"name": "AMD Radeon RX 6600", "vram_gib": 8}], driver=None)


@pytest.mark.parametrize(
    ("text", "machine", "cause", "words"),
    [
        ("E the flux capacitor failed\nmain: exiting due to an error", linux(), "unknown", "flux capacitor"),
        ("ggml.c:9: GGML_ASSERT(a == b) failed", linux(), "engine_bug", "a == b"),
        ("vk::Device::waitForFences: ErrorDeviceLost", AMD, "gpu_reset", "--ubatch-size"),
        (
            "n_slots = 4\nrequest (9000 tokens) exceeds the available context size",
            linux(),
            "context_divided",
            "--parallel 1",
        ),
        (
            "n_seq_max = 4\nkv_unified = true\nrequest (9000 tokens) exceeds the available context size",
            linux(),
            "context_too_long",
            "--context 32K",
        ),
        ("libc.so.6: version `GLIBC_2.38' not found", linux(), "system_too_old", "engine.source=compile"),
        (
            "error while loading shared libraries: libgomp.so.1",
            linux(distribution="fedora"),
            "library_missing",
            "dnf install libgomp",
        ),
        ("error while loading shared libraries: libcudart.so.12", linux(), "library_missing", "cudart archive"),
        ("exit code -1073741515", WINDOWS, "library_missing", "Visual C++"),
        ("symbol lookup error: undefined symbol: llama_x", linux(), "library_mismatch", "older copy"),
        ("ROCm error: invalid device function", AMD, "rocm_target_missing", "HSA_OVERRIDE_GFX_VERSION"),
        ("ROCm error: no kernel image is available", AMD, "rocm_target_missing", "vulkan"),
        ("CUDA driver version is insufficient", linux(64, 8, driver="515.1"), "driver_too_old", "no current CUDA"),
        ("ggml_cuda_init: failed to initialize CUDA: unknown error", linux(64, 8), "driver_needs_reload", "nvidia_uvm"),
        ("failed to initialize CUDA: system not yet initialized", linux(64, 8), "driver_not_ready", "fabricmanager"),
        (
            "allocating 204800.00 MiB: cudaMalloc failed: out of memory\nfailed to allocate buffer for kv cache",
            linux(64, 24),
            "kv_cache_too_large",
            "--ctx-size",
        ),
        ("failed to allocate 40000.00 MiB of pinned memory: out of memory", WINDOWS, "windows_pin_budget", "half"),
        ("error loading model: missing tensor 'blk.0.x'", linux(), "unsupported_model", "setup --update"),
        ("Jinja Exception: Conversation roles must alternate", linux(), "chat_template", "--chat-template-file"),
        ("image input is not supported - hint: provide the mmproj", linux(), "projector_mismatch", "--mmproj"),
        ("GGML_ASSERT(cparams.n_ubatch >= n_tokens) failed", linux(), "batch_too_small", "-ub"),
    ],
)
def test_a_cause_and_a_remedy_that_suits(cli, text, machine, cause, words):
    result = cli("explain", "--text", ROUTINE + text, machine=machine)
    first = result["findings"][0]
    assert first["cause"] == cause and words in first["message"] + first["remedy"] and "harmless" not in result.causes


def test_logs_from_the_field(cli, corpus):
    meant = {
        "harmless-1": "engine_bug", "slots": "context_divided", "devicelost-1": "gpu_reset",
        "glibc-1": "system_too_old",
        "dll-1": "library_missing", "rocblas-1": "rocm_target_missing", "jinja-1": "chat_template",
        "ggmltype-1": "unsupported_model", "tensors-1": "unsupported_model", "mmproj-1": "projector_mismatch",
        "ubatch-1": "batch_too_small", "vcache-1": "kv_type_unsupported", "vcache-2": "kv_type_unsupported",
        "libs-1": "library_missing", "kv-1": "kv_cache_too_large", "suspend": "driver_needs_reload",
        "split-cat": "split_model", "no-backend": "backends_missing", "ft-mixed": "mixed_gpus",
    }  # fmt: skip
    machines = {"windows": WINDOWS, "linux": linux(64, 24), "no-nvidia": AMD, "macos": {"os": "macos", "ram_gib": 32}}
    cases = [case for case in json.loads((corpus / "user-files.json").read_bytes()) if case["kind"] == "log"]
    assert {
        c["id"]: cli("explain", "--text", c["input"], machine=machines[c["machine"]]).causes[0] for c in cases
    } == meant
