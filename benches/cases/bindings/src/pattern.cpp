#include <regex>
#include <string>

int count_matches_INDEX(const char *characters) {
    const std::string text(characters);
    const std::regex pattern("[a-z]+INDEX");
    return std::distance(std::sregex_iterator(text.begin(), text.end(), pattern), std::sregex_iterator());
}
