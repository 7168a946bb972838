package output

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Apply makes the changes. If one fails, it takes back the others.
func Apply(changes []Change) error {
	var t transaction
	err := t.apply(changes)
	if err != nil {
		for _, undo := range slices.Backward(t.undo) {
			if failure := undo(); !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// transaction remembers how to take back each step.
type transaction struct {
	undo []func() error
}

// apply writes every file beside its place before it moves any, so that a full disk changes nothing.
func (t *transaction) apply(changes []Change) error {
	drafts := make([]string, len(changes))
	for i, change := range changes {
		if change.New == nil {
			continue
		}
		dir := filepath.Dir(change.Path)
		if err := t.makeDir(dir); err != nil {
			return err
		}
		drafts[i] = filepath.Join(dir, ".trellisc-"+rand.Text())
		t.undo = append(t.undo, func() error { return os.Remove(drafts[i]) })
		if err := os.WriteFile(drafts[i], change.New, 0o666); err != nil {
			return &fs.PathError{Op: "write", Path: change.Path, Err: errors.Unwrap(err)}
		}
	}
	for i, change := range changes {
		if err := t.replace(change, drafts[i]); err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) replace(change Change, draft string) (err error) {
	if change.New == nil {
		err = os.Remove(change.Path)
	} else {
		err = os.Rename(draft, change.Path)
	}
	if err != nil {
		return err
	}
	t.undo = append(t.undo, func() error {
		if change.Old == nil {
			return os.Remove(change.Path)
		}
		return os.WriteFile(change.Path, change.Old, 0o666)
	})
	return nil
}

func (t *transaction) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := t.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	t.undo = append(t.undo, func() error { return os.Remove(dir) })
	return nil
}
