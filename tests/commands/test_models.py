"""`models`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_the_list(screen):
    assert screen("models", "--use", "coding", machine=linux(32, 12)) == snapshot("""\
llama.cpp
  Model                For                   Size       Context  Tokens/s  On disk
  qwen3.5-4b           chat, coding, vision  2.51 GiB   64K      184
  qwen3.5-9b           chat, coding, vision  5.31 GiB   64K      113
  gpt-oss-20b          chat, coding          11.28 GiB  64K      45
  qwen3-coder-30b-a3b  coding                17.29 GiB  64K      29
  qwen3-coder-next     coding                39.74 GiB  8K       32
  qwen3.6-35b-a3b      chat, coding, vision  19.02 GiB  64K      50
  qwen3.8-27b          chat, coding, vision  15.33 GiB  8K       4.1
  Too large here: gpt-oss-120b, qwen3.8-flash-next.

strata
  Model                  For           Size        Context  Tokens/s  On disk
  coder:IQ1_M            chat, coding  54.39 GiB   128K
  gyro:Gyro-S            chat, coding  54.48 GiB   128K
  gyro:Gyro-M            chat, coding  85.68 GiB   128K
  unsloth:UD-IQ1_M       chat, coding  63.33 GiB   128K
  unsloth:UD-Q2_0        chat, coding  65.66 GiB   128K
  unsloth:UD-IQ2_XS      chat, coding  70.59 GiB   128K
  unsloth:UD-Q2_K_XL     chat, coding  74.13 GiB   128K
  unsloth:UD-IQ3_XXS     chat, coding  77.86 GiB   128K
  unsloth:UD-Q3_K_XL     chat, coding  83.35 GiB   128K
  unsloth:UD-IQ4_XS      chat, coding  87.26 GiB   128K
  unsloth:UD-IQ4_XS-v31  chat, coding  87.26 GiB   128K
  unsloth:UD-Q4_K_XL     chat, coding  103.66 GiB  128K
  unsloth:UD-Q5_K_XL     chat, coding  147.43 GiB  128K
  unsloth:UD-Q6_K_XL     chat, coding  157.58 GiB  128K
  unsloth:Q8_0           chat, coding  175.27 GiB  128K
  Too large here: qwen:Q2_0, swift:IQ2_XS, qwen:IQ2_XS, swift:IQ3_XXS,
  qwen:IQ3_XXS, swift:IQ3_S, qwen:IQ3_S.

freetoken
  Model                         For           Size       Context  Tokens/s  On disk
  openai/gpt-oss-20b            chat, coding  12.81 GiB  16K
  nvidia/Qwen3.6-35B-A3B-NVFP4  chat, coding  20.47 GiB  64K
  Too large here: Qwen/Qwen3.6-35B-A3B-FP8, openai/gpt-oss-120b,
  nvidia/MiniMax-M2.5-NVFP4.

Speeds are estimates. Set one up with:
  pinwright setup --yes --model MODEL
""")


def test_the_screen_for_an_unknown_use(screen):
    assert screen("models", "--use", "games", code=2) == snapshot("""\
Usage: pinwright models [OPTIONS]
Try 'pinwright models --help' for help.

Error: Invalid value for '--use': 'games' is not one of 'chat', 'coding', 'vision', 'embedding'.
""")
