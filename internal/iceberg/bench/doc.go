// Package bench measures the table sink against iceberg-go's bare append. It has only benchmarks.
// Each reports a ratio within its own run, and never a pass or a fail.
package bench
