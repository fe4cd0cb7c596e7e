mrcr_deepmind_2needle:
  description: Repeat the nth of two replies to the same request.
  category: mrcr_deepmind
  task: mrcr_deepmind
  args: {needles: 2}
mrcr_deepmind_4needle:
  description: Repeat the nth of four replies to the same request.
  category: mrcr_deepmind
  task: mrcr_deepmind
  args: {needles: 4}
mrcr_deepmind_8needle:
  description: Repeat the nth of eight replies to the same request.
  category: mrcr_deepmind
  task: mrcr_deepmind
  args: {needles: 8}
