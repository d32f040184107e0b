// Package batch converts between one error for a batch and one for each of its items.
package batch

import (
	"errors"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
)

// Split returns the error of each of n items. Only a BatchError of the right length
// can vouch for some items; any other error applies to all.
func Split(err error, n int) handlers.BatchError {
	if each, ok := errors.AsType[handlers.BatchError](err); ok && len(each) == n {
		return slices.Clone(each)
	}
	return slices.Repeat(handlers.BatchError{err}, n)
}

// Join returns each as an error, or nil if no item failed.
func Join(each handlers.BatchError) error {
	if slices.ContainsFunc(each, func(err error) bool { return err != nil }) {
		return each
	}
	return nil
}

// Redo calls write with the items at the given indexes, and returns the error of each.
func Redo[T any](items []T, indexes []int, write func([]T) error) handlers.BatchError {
	if len(indexes) == 0 {
		return nil
	}
	chosen := make([]T, len(indexes))
	for i, index := range indexes {
		chosen[i] = items[index]
	}
	return Split(write(chosen), len(chosen))
}

// Where returns the indexes of the errors that match.
func Where(each handlers.BatchError, match func(error) bool) []int {
	var indexes []int
	for i, err := range each {
		if err != nil && match(err) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
