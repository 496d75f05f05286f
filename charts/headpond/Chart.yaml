apiVersion: v2
name: headpond
description: A Job whose pods each have a Headpond burst buffer
type: application
version: 0.1.0
appVersion: 0.1.0
# The first to run sidecar containers, and to limit retries for each index, by default.
kubeVersion: ">=1.29.0-0"
