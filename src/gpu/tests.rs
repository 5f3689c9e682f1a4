//! The rules, against a model.
