"""Job execution, caching and publishing for the workflow, whose rules are in workflow/rules."""
