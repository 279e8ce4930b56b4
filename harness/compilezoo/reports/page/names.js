// Finds models by a name as people type it, by the rule of registry/names.py.

const FAMILIES = new Map(Object.entries(data.families));
const OTHER_FAMILY = new RegExp(`^(${data.otherFamily})$`);

function wordsOf(name) {
  return name.toLowerCase().match(/[a-z0-9]+/g) ?? [];
}

// Returns the classes, and whether they are a guess from a longer name, as a checkpoint has.
function classesNamed(name) {
  const words = wordsOf(name.trim().replace(/\/+$/, "").split("/").at(-1));
  for (let start = 0; start < words.length; start++) {
    for (let end = words.length; end > start; end--) {
      const classes = FAMILIES.get(words.slice(start, end).join(""));
      if (!classes) continue;
      const isPlain = !words.slice(end).some((word) => OTHER_FAMILY.test(word));
      return [isPlain ? classes : [], name.includes("/") || end - start < words.length];
    }
  }
  return [[], false];
}

// What a search finds. Each test takes a model, a cause or a result.
function searchFor(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (text) => words.every((word) => text.includes(word));
  const joined = wordsOf(query).join("");
  const cause = (each) => hasWords(each.words) || (joined !== "" && wordsOf(each.name ?? "").join("") === joined);
  const [classes, isGuess] = classesNamed(query);
  const isCause = data.causes.some((each) => each.name && wordsOf(each.name).join("") === joined);
  const named = new Set(isCause ? [] : classes);
  const model = (each) => !words.length || named.has(each.name) || (joined !== "" && each.spellings.includes(joined));
  const result = (each) => hasWords(each.words) || (!isGuess && model(MODELS.get(each.model))) || (query.includes("/") && named.has(each.model));
  return { query, named, isGuess: isGuess && !isCause, model, cause, result };
}
