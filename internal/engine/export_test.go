package engine

// HeldOutputs counts the outputs that records have in memory. No job may be running.
func (e *Engine) HeldOutputs() (count int) {
	for _, in := range e.tasks.inputs {
		for w := range in.works {
			count += len(w.outputs)
		}
	}
	return count
}
