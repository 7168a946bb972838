package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// A mutation is the new text of one file.
type mutation struct{ path, text string }

func (m mutant) apply(root string) (*mutation, error) {
	var mutated *mutation
	places := 0
	err := filepath.WalkDir(filepath.Join(root, m.folder), func(path string, file os.DirEntry, err error) error {
		if err != nil || file.IsDir() || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if n := strings.Count(string(text), m.old); n > 0 {
			places += n
			mutated = &mutation{path, strings.Replace(string(text), m.old, m.new, 1)}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if places != 1 {
		return nil, fmt.Errorf("it no longer applies: %s has %q in %d places, want one", m.folder, m.old, places)
	}
	return mutated, nil
}

// A workshop builds a suite of the module at root into a scratch folder, and runs it.
type workshop struct {
	root, scratch string
	suite         suite
}

func newWorkshop(ctx context.Context) (workshop, error) {
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return workshop{}, fmt.Errorf("find the module: %w", err)
	}
	scratch, err := os.MkdirTemp("", "trellisc-mutants-")
	return workshop{root: filepath.Dir(strings.TrimSpace(string(module))), scratch: scratch}, err
}

func (w workshop) binary() string { return filepath.Join(w.scratch, w.suite.name+".test") }

func (w workshop) build(ctx context.Context, mutated *mutation) error {
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	if mutated != nil {
		copied := filepath.Join(w.scratch, "mutated")
		if err := os.WriteFile(copied, []byte(mutated.text), 0o600); err != nil {
			return err
		}
		overlay.Replace[mutated.path] = copied
	}
	encoded, err := json.Marshal(overlay)
	if err != nil {
		return err
	}
	overlayFile := filepath.Join(w.scratch, "overlay.json")
	if err := os.WriteFile(overlayFile, encoded, 0o600); err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", w.binary(), "./internal/suites/"+w.suite.name)
	command.Dir = w.root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the tests: %w\n%s", err, output)
	}
	return nil
}

var (
	failedTest = regexp.MustCompile(`--- FAIL: (\S+)`)
	// lastMessage finds the last thing that a test has said, which is why it failed.
	lastMessage = regexp.MustCompile(`(?s).*_test\.go:\d+: (.*?)\n(?:FAIL|\s*---|$)`)
)

// test runs the tests that match a pattern, and returns in one line how one of them failed, if any did.
func (w workshop) test(ctx context.Context, pattern string) (failure string, err error) {
	output, err := exec.CommandContext(ctx, w.binary(), append([]string{"-test.run", pattern}, w.suite.flags...)...).CombinedOutput()
	failures, message := failedTest.FindAllSubmatch(output, -1), lastMessage.FindSubmatch(output)
	switch {
	case strings.Contains(string(output), "no tests to run"):
		return "", fmt.Errorf("no test matches %s", pattern)
	case err == nil:
		return "", nil
	case failures == nil || message == nil:
		return "", fmt.Errorf("run %s: %w\n%s", pattern, err, output)
	}
	return fmt.Sprintf("%s: %.160s", failures[len(failures)-1][1], strings.Join(strings.Fields(string(message[1])), " ")), nil
}
