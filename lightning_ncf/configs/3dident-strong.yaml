# The rows of 3DIdentBOX in which each child is within 0.5 of its parent.
extends: 3dident-weak
data:
  subset: strong
