import ts from "typescript-eslint";

export default [...ts.configs.recommendedTypeChecked, { languageOptions: { parserOptions: { projectService: true } } }];
