mod dead_letters;
mod messages;
mod simulation;
mod support;
