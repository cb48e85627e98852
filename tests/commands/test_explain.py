"""`explain`, as a user sees it."""

from inline_snapshot import snapshot

from support import WSL


def test_the_screen_for_a_cause(screen):
    assert screen("explain", "--text", "cudaHostRegister failed: out of memory", machine=WSL) == snapshot("""\
1. windows_pin_budget
   Windows lets programs lock only about half of the PC's RAM, here 94.00 GiB
   (measured), and WSL draws on the same pool whatever .wslconfig says.
   Evidence: cudaHostRegister failed: out of memory
   Close other programs that use the GPU, or add RAM. Otherwise pin less and
   leave the rest to the CPU.
2. wsl_small_pin_cap
   On some WSL machines the driver pins only about 1 GiB in total, especially
   through cudaHostAlloc. A container or a higher memlock limit does not change
   that.
   Evidence: cudaHostRegister failed: out of memory
   In PyTorch, use pin_memory=False. To measure both methods:
     pinwright probe
3. pins_and_vram_compete
   Pinned RAM has used up the GPU's shared memory segment, so later allocations
   fail even with VRAM free.
   Evidence: cudaHostRegister failed: out of memory
   Pin about 4 GiB less.
4. host_ram_exhausted
   RAM ran out (an unknown part of 157.00 GiB is available now). Pinned pages
   cannot be swapped, so the system has to refuse them or kill the process.
   Evidence: cudaHostRegister failed: out of memory
   Check free -h and the cgroup limit (none seen). Close other programs, or use
   a smaller model or context.
5. windows_commit_pressure
   This is a guess, since no line states the cause. Windows charges VRAM and
   pinned RAM to its commit limit (RAM plus the page file), and that has run
   out.
   Evidence: cudaHostRegister failed: out of memory
   Set the page file to "System managed" (SystemPropertiesPerformance.exe,
   Advanced), then restart Windows.
""")


def test_the_screen_for_no_log(screen):
    assert screen("explain", code=2) == snapshot("error: Give either a log, - for standard input, or --text.\n")
