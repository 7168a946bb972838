package main

import "testing"

// An edit that leaves a mutant without its text shows here, long before anyone runs them all.
func TestEachApplies(t *testing.T) {
	for _, s := range suites {
		for _, m := range s.mutants {
			if _, err := m.apply("../../.."); err != nil {
				t.Errorf("%s: %v", m.name, err)
			}
		}
	}
}
