-- The value of "definitions" for which trellis.fit_calls last ran.
ALTER TABLE trellis.view ADD fitted_for text;
