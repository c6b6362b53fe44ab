# Any torch Dataset: dataset=custom dataset._target_=my_data.Signals
_target_: null
