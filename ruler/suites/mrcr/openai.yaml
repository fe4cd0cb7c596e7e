mrcr_2needle:
  description: Repeat the nth of two replies to the same request.
  category: mrcr
  task: mrcr
  args: {needles: 2}
mrcr_4needle:
  description: Repeat the nth of four replies to the same request.
  category: mrcr
  task: mrcr
  args: {needles: 4}
mrcr_8needle:
  description: Repeat the nth of eight replies to the same request.
  category: mrcr
  task: mrcr
  args: {needles: 8}
