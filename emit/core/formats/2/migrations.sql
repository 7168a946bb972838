-- The package whose migration last listed the view. Only that package's migrations remove it.
ALTER TABLE trellis.view ADD package text;
