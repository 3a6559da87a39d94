repo:
  namespace: whyhang
  api: v2.0
