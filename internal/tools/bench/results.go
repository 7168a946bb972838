package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

const resultsFile = "performance.json"

// release is the one that this code becomes. Raising it makes the page mark every saved figure as an earlier release's.
const release = 2

// result is what the last full-scale run of a measure found.
type result struct {
	Release  int    `json:"release"`
	Machine  string `json:"machine"`
	Rounds   int    `json:"rounds"`
	Duration string `json:"duration,omitempty"`
	// Medians are in seconds, bytes or writes a second, or are counts, by series.
	Medians map[string]float64 `json:"medians"`
}

// isEarlier reports whether the result was taken, and on an earlier release than this code.
func (r result) isEarlier() bool { return r.Release != 0 && r.Release < release }

// loadResults returns the saved results by the name of their measure.
func loadResults(docs string) (map[string]result, error) {
	path := filepath.Join(docs, resultsFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("run from the repository's root: %w", err)
	}
	results := map[string]result{}
	if err := json.Unmarshal(text, &results); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return results, nil
}

// saveResult replaces one measure's result and keeps the others.
func saveResult(docs, name string, r result) error {
	results, err := loadResults(docs)
	if err != nil {
		return err
	}
	results[name] = r
	text, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, resultsFile), append(text, '\n'), 0o644)
}
