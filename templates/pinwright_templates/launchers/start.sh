#!/bin/sh
# Written by Pinwright, which replaces it at each setup. Put your changes in engine.json.
PINWRIGHT_HOME={home} exec {command}
