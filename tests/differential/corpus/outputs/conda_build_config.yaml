flavor:
  - small
  - large
