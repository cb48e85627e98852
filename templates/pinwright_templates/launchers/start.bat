@echo off
rem Written by Pinwright, which replaces it at each setup. Put your changes in engine.json.
setlocal DisableDelayedExpansion
chcp 65001 >nul
set "PINWRIGHT_HOME={home}"
{command}
exit /b %ERRORLEVEL%
