# ruler search --config ab.yaml --output gate.xml     (exits with 0 if the new build is as good as the old one)
result_dir: results
max_drop: 3 # points of the average, at each length
max_seq_length: 4k-32k
models:
  - {run_name: old, url: "http://localhost:8000"} # the baseline. Its saved replies are reused
  - {run_name: new, url: "http://localhost:8001", redo: all} # asked afresh each time
