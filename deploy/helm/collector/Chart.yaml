apiVersion: v2
name: collector
description: Shows which pods lose time, to which cause and behind whom, and their performance counters
version: 0.1.0
appVersion: 0.1.0
