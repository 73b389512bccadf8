backend: [cpu, gpu]
python: ["3.12"]
