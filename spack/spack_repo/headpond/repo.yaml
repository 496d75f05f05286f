repo:
  namespace: headpond
  api: v2.0
