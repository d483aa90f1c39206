apiVersion: v2
name: collector
description: Shows which pods lose time, to which cause and behind whom, and their performance counters
version: 0.2.0
appVersion: 0.2.0
