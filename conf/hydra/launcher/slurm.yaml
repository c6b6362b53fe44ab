_target_: hydra_plugins._multiact.Slurm
tasks: 8  # the most elements of the job array; packs are shared out among them
gpu: true  # one for each task: true, false, or a type such as a100
requeues: 50  # how often a task may run into its time limit and go on
# The rest are submitit's Slurm parameters.
job_name: multiact
time: 120  # minutes, or as Slurm writes it: 2:00:00
partition: null
account: null
qos: null
constraint: null
mem: null  # default: an estimate from the data and the models
cpus_per_task: 1
array_parallelism: 256
signal_delay_s: 30
setup: null
additional_parameters: {}
