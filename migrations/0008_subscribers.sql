ALTER TABLE subscribers ADD trouble text;  -- why the last try to tell it something failed, if it did
